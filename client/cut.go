package client

import (
	"context"
	"errors"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// A keyed queue's Exchanges are asked for a start one after another, and each goes by its own clock. If a key moves
// meanwhile, the start could lie before some of its messages in the old home, and after later ones in the new. A
// subscriber would then see a hole among them. So the new home's offset is moved back to the fence of its takeover. The
// result is a consistent cut: all that precedes a message before the cut is before the cut too. Retention can make
// such a hole too, since each Exchange has its own. The cut then lies before the new home's oldest message, which is a gap.

// cutAttempts bounds the attempts at a cut through a queue's end.
const cutAttempts = 3

// locateCut is [tracker.locate] for a moment in a keyed queue.
func (t *tracker) locateCut(ctx context.Context, from origin) (_ Position, trimmed bool, _ error) {
	for attempt := 1; ; attempt++ {
		c := cut{tracker: t, queue: t.view().queue, fences: map[int64][]wire.EpochOffset{}}
		if err := c.find(ctx, from); err != nil {
			return Position{}, false, err
		}
		// Retention may have taken the messages to go back to. The end has moved on by now, but other starts stay where they are.
		if !c.trimmed || from.start != wire.FromNow || attempt == cutAttempts {
			c.position.inValues = from.last
			return c.position.compact(), c.trimmed, nil
		}
		t.refresh(ctx)
	}
}

// cut is one attempt at a consistent cut.
type cut struct {
	tracker  *tracker
	queue    Queue
	position Position
	trimmed  bool
	// fences has, by epoch, the places that precede the Exchange's last message before the cut.
	fences map[int64][]wire.EpochOffset
}

// find ends, since an Exchange is asked again only if another's offset has fallen.
func (c *cut) find(ctx context.Context, from origin) error {
	c.position = newPosition(c.queue)
	for _, x := range c.queue.Exchanges {
		var hello wire.Hello
		from.fill(&hello, x.Epoch)
		if err := c.ask(ctx, x, hello); err != nil {
			return err
		}
	}
	for hasFallen := true; hasFallen; {
		hasFallen = false
		for _, x := range c.queue.Exchanges {
			short := c.shortOfFences(x.Epoch)
			if len(short) == 0 {
				continue
			}
			was := c.position.offset(x.Epoch)
			hello := wire.Hello{Fences: short[:min(len(short), wire.MaxFences)]}
			c.position.origin().fill(&hello, x.Epoch)
			if err := c.ask(ctx, x, hello); err != nil {
				return err
			}
			hasFallen = hasFallen || c.position.offset(x.Epoch) < was
		}
	}
	return nil
}

// shortOfFences returns the cut's places that lie before what an Exchange's fences name.
func (c *cut) shortOfFences(epoch int64) (short []wire.EpochOffset) {
	for _, fence := range c.fences[epoch] {
		if offset := c.position.offset(fence.Epoch); offset != offsetFinished && offset < fence.Offset {
			short = append(short, wire.EpochOffset{Epoch: fence.Epoch, Offset: offset})
		}
	}
	return short
}

func (c *cut) ask(ctx context.Context, x Exchange, hello wire.Hello) error {
	hello.Service, hello.Action = wire.Subscribe, wire.Locate
	err := c.tracker.askLeader(ctx, x, hello, func(frames *leaderFrames) error {
		welcome := frames.conn.welcome
		c.position.offsets[x.Epoch], c.position.histories[x.Epoch] = welcome.Offset, welcome.History
		c.fences[x.Epoch], c.trimmed = welcome.Fences, c.trimmed || welcome.Trimmed
		return nil
	})
	if errors.Is(err, errExchangeRemoved) {
		delete(c.position.offsets, x.Epoch)
		delete(c.fences, x.Epoch)
		return nil
	}
	return err
}
