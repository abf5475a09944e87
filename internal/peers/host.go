package peers

// HostChanged must be called when the host's addresses or routes have changed, or it has
// woken from sleep. It does not block.
func (t *Table) HostChanged() {
	t.env.Logger.Debug("the host's network has changed")
}
