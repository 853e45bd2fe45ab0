"""Problems and answers as users write and read them."""
