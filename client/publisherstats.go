package client

// PublisherStats is a publisher at one moment.
type PublisherStats struct {
	// Subscribers is how many its Exchange had when it last heard from it.
	Subscribers int
}

// Stats returns the publisher's present figures.
func (p *Publisher) Stats() PublisherStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return PublisherStats{Subscribers: p.welcome.Subscribers}
}
