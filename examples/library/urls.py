from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from lending import views

urlpatterns = [
    path("", views.desk),
    path("login", LoginView.as_view(next_page="/")),
    path("logout", LogoutView.as_view(next_page="/")),
    path("admin/", admin.site.urls),
    path("books/<int:book>/borrow", views.borrow),
    path("books/<int:book>/hold", views.hold),
    path("loans/<int:loan>", views.loan),
    path("loans/<int:loan>/return", views.give_back),
]
