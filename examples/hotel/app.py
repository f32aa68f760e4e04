"""The Celery app: `celery -A examples.hotel.app worker` serves both ensembles, and `-Q kitchen` only one."""

import os

from celery_ensemble import AgingPolicy, Priority, create_app

from .ensembles import kitchen, room_service

aging = AgingPolicy.every(float(os.environ.get("HOTEL_AGING_SECONDS", 1800)), ceiling=Priority.HIGH)
app = create_app(kitchen, room_service, aging=aging)
