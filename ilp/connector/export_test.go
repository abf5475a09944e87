package connector

func (c *Connector) Draining() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.draining
}

// PaymentsChecked counts those that a start would check on one ledger, if it looked back over n.
func (c *Connector) PaymentsChecked(ledger, n int) (count int) {
	for range c.recentlyPaid(c.ledgers[ledger], n) {
		count++
	}
	return count
}
