"""Conversion of files, frames and arrays into blocks of rows, and their sampling and splitting."""
