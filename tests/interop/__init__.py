"""Tests of ulnet against kernel Lustre in guests. See README.md."""
