"""Reading the site's URLconf: its routes, and what tells its views apart."""
