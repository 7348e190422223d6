"""Maven and Gradle, for Java, Kotlin and the JVM's other languages."""

import glob
import posixpath
import re

from agent_box.runner.config.toolchain.conda_forge import PREFIXES
from agent_box.runner.config.toolchain.folder import Folder, string
from agent_box.runner.config.toolchain.pins import Pin, decline, pinned_number
from agent_box.runner.config.toolchain.toolchain import Forge, Language, Program, Toolchain
from agent_box.runner.config.toolchain.versions import Series

_LTS = (8, 11, 17, 21, 25)
_USUAL = 21
_DEBIANS = 17  # the JDK of the oldest Debian that serves packages
_WORDS = "java|jdk|openjdk|temurin|corretto|amazoncorretto|maven|gradle"
_GRADLE_FILES = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
_POM_LEVELS = ("maven.compiler.release", "release", "java.version", "maven.compiler.target", "maven.compiler.source")
_GRADLE_LEVEL = (
    r"""(?:JavaLanguageVersion\.of\(|jvmToolchain\(|VERSION_|Compatibility *= *["']?)(?:1[._])?([0-9]{1,2})"""
)
_NEWEST_JDK = (((5, 0), 8), ((7, 3), 11), ((8, 5), 17), ((9, 1), 21))  # that Gradle runs on, before each release
_LAST_MINOR = 99  # asked for a major version, images and conda-forge give its last release
# `dependency:go-offline` misses what Surefire fetches once it finds a test class. This finds them all, and runs none.
_MAVEN_FETCH = (
    "test '-Dtest=*#noSuchTest' -Dsurefire.failIfNoSpecifiedTests=false -DfailIfNoTests=false"
    " -Dmaven.test.failure.ignore -Dmaven.compiler.failOnError=false"
)
# Gradle has no task that downloads without compiling.
_GRADLE_FETCH = (
    'allprojects { p -> p.task("fetchAll").doLast { p.configurations.findAll { it.canBeResolved }.each { c ->'
    ' c.incoming.artifactView { it.lenient(!c.name.endsWith("Classpath")) }.files.files } } }'
)


def _describe(folder: Folder) -> Toolchain:
    if folder.has("pom.xml") and not (folder.has("gradlew") and folder.has(*_GRADLE_FILES)):
        folder.pass_over(_GRADLE_FILES, "Maven")
        return _maven(folder)
    folder.pass_over(("pom.xml",), "Gradle")
    return _gradle(folder)


def _maven(folder: Folder) -> Toolchain:
    modules = re.findall(r"<(?:module|subproject)>\s*([^<\s]+?)/?\s*</", folder.text("pom.xml"))
    poms = [path for path in folder.below("pom.xml") if path == "pom.xml" or posixpath.dirname(path) in modules]
    level, file = max(((_pom_level(folder, path), path) for path in poms), default=(0, ""))
    jdk, pin = _jdk(folder, file, level, _USUAL)
    wrapped = folder.has(".mvn/wrapper/maven-wrapper.properties") and folder.has_script("mvnw")
    command = f"{'sh ./mvnw' if wrapped else 'mvn'} --batch-mode"
    return Toolchain(
        tool="Maven",
        programs=(_java(f"maven:3-eclipse-temurin-{jdk}", jdk, pin), Program("Maven", "maven", debian=("maven",))),
        # Without `clean`, set-up's cache would bring these classes to sessions with other sources.
        setup=[f"{command} {_MAVEN_FETCH}", f"{command} --fail-never clean"],
        needs=("pom.xml",),
        env={"MAVEN_CONFIG": ""},  # the official image puts a folder there, which older wrappers take for a goal
        outputs=_beside(folder, ("pom.xml",), "target"),
        members=tuple(f"{module}{below}" for module in modules for below in ("", "/*")),
    )


def _pom_level(folder: Folder, name: str) -> int:
    """Returns the oldest JDK that can compile a POM's project, or 0 if it doesn't say."""
    tags = folder.xml(name)
    found = (re.fullmatch(r"(?:1\.)?([0-9]{1,2})", string(tags, tag)) for tag in (*_POM_LEVELS, "target", "source"))
    level = next((int(each[1]) for each in found if each), 0)
    if level and any(tag in tags for tag in _POM_LEVELS[:2]):
        return max(level, 9)  # the first javac with --release
    return level


def _gradle(folder: Folder) -> Toolchain:
    scripts = {name: folder.text(name) for name in folder.below("*.gradle", "*.gradle.kts", "*.versions.toml")}
    if android := next((name for name, text in scripts.items() if "com.android." in text), None):
        folder.note(android, "needs the Android SDK, which init can't supply; set sandbox.image to an image with it.")
    levels = ((int(level), name) for name, text in scripts.items() for level in re.findall(_GRADLE_LEVEL, text))
    level, file = max(levels, default=(0, ""))
    wrapper = re.search(r"gradle-([0-9]{1,2})\.([0-9]{1,2})", folder.text("gradle/wrapper/gradle-wrapper.properties"))
    if wrapper and folder.has("gradle/wrapper/gradle-wrapper.jar") and folder.has_script("gradlew"):
        jdk, pin = _gradle_jdk(folder, file, level, (int(wrapper[1]), int(wrapper[2])))
        command, program = "sh ./gradlew", _java(f"eclipse-temurin:{jdk}", jdk, pin)
    else:
        asked, version = pinned_number(folder, "gradle")
        major = version[0] if version else int(wrapper[1]) if wrapper else 0
        jdk, pin = _gradle_jdk(folder, file, level, (major or 8, _LAST_MINOR))
        major = major or (8 if jdk <= _USUAL else 9)
        forge = _forge("gradle", jdk, f"gradle={major}")  # Debian's Gradle is 4.4
        program = Program("Gradle", "gradle", f"gradle:{major}-jdk{jdk}", forge=forge, pin=asked or pin)
        command = "gradle"
    flags = "--no-daemon --console=plain -Dorg.gradle.configuration-cache=false --init-script /tmp/fetch.gradle"
    return Toolchain(
        tool="Gradle",
        programs=(program,),
        setup=[f"echo '{_GRADLE_FETCH}' > /tmp/fetch.gradle && {command} {flags} fetchAll"],
        needs=_GRADLE_FILES,
        outputs=(".gradle", *_beside(folder, _GRADLE_FILES, "build")),
        members=tuple(glob.escape(posixpath.dirname(path)) for path in folder.below(*_GRADLE_FILES)),
    )


def _gradle_jdk(folder: Folder, file: str, level: int, release: Series) -> tuple[int, Pin | None]:
    """Chooses a JDK as `_jdk` does, among those that a release of Gradle runs on."""
    if level and release >= (9,):
        level = max(level, 17)
    newest = next((jdk for before, jdk in _NEWEST_JDK if release < before), _USUAL)
    return _jdk(folder, file, level, newest)


def _jdk(folder: Folder, file: str, level: int, usual: int) -> tuple[int, Pin | None]:
    """Chooses a JDK by the pin, else by the language level that `file` sets."""
    pin, version = pinned_number(folder, "java", r"[a-z][a-z0-9-]*?-(?=[0-9])")
    if version:
        level = version[1] if version[0] == 1 and version[1:] else version[0]
    elif level > _DEBIANS:
        pin = Pin(folder.path(file), "java", str(level))
    jdk = next((each for each in _LTS if each >= level), _LTS[-1]) if level else usual
    if pin and jdk != level:
        decline(folder, pin, f"Java {jdk} is proposed, as the nearest with long-term support")
    return jdk, pin


def _java(image: str, jdk: int, pin: Pin | None) -> Program:
    return Program("Java", _WORDS, image, ("default-jdk-headless",), _forge("java", jdk), pin)


def _forge(name: str, jdk: int, *others: str) -> Forge:
    home = f"{PREFIXES}/{name}" + ("" if jdk == 8 else "/lib/jvm")
    return Forge(name, (*others, f"openjdk={jdk}"), f"bin/{{{name},jar,java*}}", {"JAVA_HOME": home})


def _beside(folder: Folder, manifests: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(posixpath.join(posixpath.dirname(path), name) for path in folder.below(*manifests)))


JVM = Language(("pom.xml", *_GRADLE_FILES), ("gradle.lockfile", "gradle/wrapper/gradle-wrapper.jar"), _describe)
