package faults

import (
	"context"
	"errors"
	"fmt"
)

// awaitDelayed waits until the delayed messages have come, but for the distant ones. Nothing may be published meanwhile.
func (l *load) awaitDelayed() error {
	if len(l.writers) <= timedPublisher {
		return nil
	}
	w, next := l.writers[timedPublisher], 1
	return l.poll(2*longDelay+awaitLimit, "the delayed messages have come", func(context.Context) error {
		for accepted, _ := w.progress(); next <= accepted; next++ {
			m := message{timedPublisher, next}
			switch status := w.statusOf(next); {
			case status == pending:
				return fmt.Errorf("%+v has no receipt yet", m)
			case status == unsent || m.delay() == distant || l.readers[0].hasTimed(next):
			case status == confirmed && m.mustArrive(), l.now() < w.receiptOf(next).Ended+m.delay()+recordLag:
				return fmt.Errorf("%+v has not, with a delay of %v and the receipt %+v", m, m.delay(), w.receiptOf(next))
			}
		}
		return nil
	})
}

// countDelayed returns the queue's figure, which must have been at rest for a while.
func (c *cluster) countDelayed() (count int64) {
	c.await("the queue's figures are known", func(ctx context.Context) error {
		stats, err := c.client.Stats(ctx, queueName)
		if err == nil && stats.Unknown {
			return errors.New("they are not")
		}
		count = stats.DelayedMessages
		return err
	})
	return count
}
