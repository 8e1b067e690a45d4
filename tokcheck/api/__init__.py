"""The public functions. Each joins the layers below it for one job."""
