wsgi_app = "helpdesk.app:app"
worker_class = "uvicorn_worker.UvicornWorker"
workers = 1  # conversations are kept in memory
