ulnet_add_tests(simulation unit ulnet-cli)
# The fuzz targets run on the simulation, so this program replays their inputs too.
ulnet_add_sources(test-simulation fuzz)
