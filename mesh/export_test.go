package mesh

// LimitOrigins stands in for the thousands of peers that it takes to fill the table of origins.
func (m *Mesh) LimitOrigins(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.origins.limit = n
}
