package connector

func (c *Connector) Draining() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.draining
}
