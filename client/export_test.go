package client

import "github.com/roq-go/roq/internal/protocol/wire"

// MoveTo sends the publisher to the Exchange of that epoch, by the same path as a Monitor's order.
func (p *Publisher) MoveTo(epoch int64) {
	p.tracker.sendStatus(wire.Status{Using: epoch})
	p.tracker.apply(wire.Notice{})
}

// Reconnect ends the publisher's connections to Exchanges, and loses what is on its way back.
func (p *Publisher) Reconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.lanes {
		if l.isConnected() {
			l.stream.interrupt(errLeaderSilent)
		}
	}
}
