"""Where models come from: folders, stores, the hub and the web. All of HTTP is here."""
