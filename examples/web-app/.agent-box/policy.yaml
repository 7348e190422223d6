# A Flask app on PostgreSQL. The packages have Debian's names.
mode: auto
allow: ["install(tree)"]
deny: ["net(*)"]
sandbox:
  packages: [chromium, python3-flask, python3-psycopg2, python3-pytest]
  env: {DATABASE_URL: "postgresql://postgres@db/postgres"}
  services:
    db: {image: "agent-box-example-postgres", ready: 5432} # from postgres.Dockerfile; or use postgres:17
    web: {command: "/usr/bin/python3 -m flask --app guestbook run --port 5000 --reload", ready: 5000}
