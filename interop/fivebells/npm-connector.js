// Runs the published ilp-connector, configured by its CONNECTOR_* variables.
// It loads sqlite3 for the plugins that keep a store. Ours keep none, and that release of
// sqlite3 no longer builds, so an empty module stands in.
'use strict'
const sqlite = require.resolve('sqlite3')
require.cache[sqlite] = { id: sqlite, loaded: true, exports: { verbose: () => ({}) } }
require('ilp-connector').listen()
