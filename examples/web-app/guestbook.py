"""A guest book, kept in PostgreSQL."""

import os
from contextlib import closing

import psycopg2
from flask import Flask, render_template_string, request

PAGE = "<h1>Guest book</h1><ul>{% for name in names %}<li>{{ name }}</li>{% endfor %}</ul>"

app = Flask(__name__)


@app.route("/", methods=["GET", "POST"])
def guests():
    with closing(psycopg2.connect(os.environ["DATABASE_URL"])) as database, database, database.cursor() as cursor:
        cursor.execute("CREATE TABLE IF NOT EXISTS guests (name text PRIMARY KEY)")
        if name := request.form.get("name"):
            cursor.execute("INSERT INTO guests VALUES (%s) ON CONFLICT DO NOTHING", [name])
        cursor.execute("SELECT name FROM guests ORDER BY name")
        return render_template_string(PAGE, names=[name for (name,) in cursor])
