"""The Ray Serve deployments, which scale apart and share only the database and the files."""
