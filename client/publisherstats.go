package client

import "time"

// PublisherStats is a publisher at one moment.
type PublisherStats struct {
	// Exchange is the ID of the one that it is connected to, or 0.
	Exchange int
	// Subscribers is how many its Exchange had when it last heard from it.
	Subscribers int
	// Moves counts its changes of Exchange.
	Moves int64
	// LastMovePause is how long it could write to neither Exchange in the last move.
	LastMovePause time.Duration
}

// Stats returns the publisher's present figures.
func (p *Publisher) Stats() PublisherStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := PublisherStats{Subscribers: p.welcome.Subscribers}
	if p.link != nil && p.link.conn != nil {
		stats.Exchange = p.link.exchange.ID
	}
	return stats
}
