"""From files to tokens: encoders, views and the token cache."""
