// Package crash holds the tests that kill ledgers and connectors, or fill their disk.
package crash
