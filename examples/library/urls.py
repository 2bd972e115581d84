from django.contrib import admin
from django.urls import path
from lending import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("books/<int:book>/borrow", views.borrow),
    path("books/<int:book>/hold", views.hold),
    path("loans/<int:loan>", views.loan),
    path("loans/<int:loan>/return", views.give_back),
]
