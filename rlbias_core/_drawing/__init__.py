"""The drawing that a report needs. ``rlbias_core.views`` builds the book's figures on it."""
