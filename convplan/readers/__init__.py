"""Reading the frameworks' models. Each framework is imported only when used."""
