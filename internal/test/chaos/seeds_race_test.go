//go:build race

package chaos

// defaultSeeds are few under the race detector, and leave out the heavy styles.
const defaultSeeds = "3-30"
