package client

import "github.com/roq-go/roq/internal/protocol/wire"

// MoveTo sends the publisher to the Exchange of that epoch, by the same path as a Monitor's order.
func (p *Publisher) MoveTo(epoch int64) {
	p.tracker.sendStatus(wire.Status{Using: epoch})
	p.tracker.apply(wire.Notice{})
}
