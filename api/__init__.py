"""reelpick"""
