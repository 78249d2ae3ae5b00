package relay

// SetLimit lowers the number of publishers that may be open.
func (all *Publishers) SetLimit(limit int) { all.limit = limit }

// Open returns how many publishers are open.
func (all *Publishers) Open() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	return len(all.byQueue)
}
