//go:build !race

package chaos

// defaultSeeds take about ten seconds of processor time.
const defaultSeeds = "1-130"
