package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// maxUnanswered is how many PUBs may wait for their answer. Past it, the socket is not read.
	maxUnanswered = 4096
	maxTag        = 255
)

// dealer serves a DEALER socket, whose messages start with a verb.
type dealer struct {
	sender
	// unanswered and its answerer begin with the first PUB, so a mere worker holds no large buffer.
	unanswered chan publication
	answerer   sync.WaitGroup
	answerErr  error
	// served outlasts the reading, so that what was taken is still answered.
	served context.Context
	// tasks are the socket's worker and its replay, of which it may have one each.
	tasks              sync.WaitGroup
	working, replaying atomic.Bool
	jobs               jobs
	// replayed is set once the socket has sent REPLAY.
	replayed bool
}

// publication is a PUB that waits for its answer.
type publication struct {
	to      replier
	tag     []byte
	receipt receipt
	err     error
}

// replier answers in the style of one request: with a leading empty frame, or without.
type replier struct {
	conn      *zmtp.Conn
	delimited bool
}

// begin adds the frames up to the verb. More says that others follow.
func (r replier) begin(b *batch, verb string, more bool) {
	if r.delimited {
		b.bytes = zmtp.AppendFrame(b.bytes, nil, true)
	}
	b.bytes = append(zmtp.AppendHeader(b.bytes, len(verb), more), verb...)
}

func (r replier) add(b *batch, verb string, frames ...[]byte) {
	r.begin(b, verb, len(frames) > 0)
	b.add(frames...)
}

func (r replier) send(ctx context.Context, verb string, frames ...[]byte) error {
	b := batch{conn: r.conn}
	r.add(&b, verb, frames...)
	return b.flushUnless(ctx, false)
}

func (g *Gateway) serveDealer(ctx context.Context, c *zmtp.Conn) error {
	d := &dealer{sender: g.newSender(c), served: ctx}
	present, leave := context.WithCancel(ctx)
	err := d.read(present)
	if d.replayed {
		g.counts.cutOff(c, err)
	}
	leave()
	if d.unanswered != nil {
		close(d.unanswered)
	}
	d.answerer.Wait()
	d.tasks.Wait()
	return errors.Join(err, d.answerErr)
}

func (d *dealer) read(ctx context.Context) error {
	for {
		frames, fault, err := d.receive()
		if err != nil {
			return err
		}
		to := replier{conn: d.conn, delimited: len(frames) > 1 && len(frames[0]) == 0}
		if to.delimited {
			frames = frames[1:]
		}
		if wrong := d.obey(ctx, to, frames, fault); wrong != nil {
			if err := to.send(ctx, "ERROR", []byte(wrong.Error())); err != nil {
				return err
			}
		}
	}
}

// obey carries out one message, and returns what is wrong with it.
func (d *dealer) obey(ctx context.Context, to replier, frames [][]byte, fault error) error {
	verb, args := string(frames[0]), frames[1:]
	switch {
	case verb == "PUB":
		return d.pub(ctx, to, args, fault)
	case fault != nil:
		return fault
	case verb == "REPLAY":
		d.replayed = true
		return d.replay(ctx, to, args)
	case verb == "WORK":
		return d.work(ctx, to, args)
	case verb == "ACK":
		return d.jobs.ack(args)
	case verb == "NACK":
		return d.jobs.nack(args)
	case verb == "EXTEND":
		return d.jobs.extend(args)
	}
	return fmt.Errorf("unknown verb %.32q: start with PUB, WORK, ACK, NACK, EXTEND or REPLAY", verb)
}

func (d *dealer) pub(ctx context.Context, to replier, args [][]byte, fault error) error {
	if len(args) == 0 || len(args[0]) > maxTag || fault == nil && len(args) != 3 {
		return d.discard(fmt.Errorf("%w: PUB takes a tag of at most %d bytes, queue/key and payload", errMalformed, maxTag))
	}
	p := publication{to: to, tag: bytes.Clone(args[0])}
	if fault != nil {
		p.err = d.discard(fault)
	} else {
		p.receipt, p.err = d.publish(ctx, args[1], args[2])
	}
	if d.unanswered == nil {
		d.unanswered = make(chan publication, maxUnanswered)
		d.answerer.Go(func() { d.answerErr = d.answer(d.served) })
	}
	d.unanswered <- p // answer reads on to the end, whatever happens
	return nil
}

// answer replies to each PUB in turn.
func (d *dealer) answer(ctx context.Context) (err error) {
	out := batch{conn: d.conn}
	for p := range d.unanswered {
		if err == nil {
			err = p.answer(ctx, &out, len(d.unanswered) > 0)
		}
	}
	return err
}

func (p publication) answer(ctx context.Context, out *batch, moreComing bool) error {
	if p.err == nil {
		if err := out.flushUnless(ctx, p.receipt.isSettled()); err != nil {
			return err
		}
		p.err = p.receipt.await(ctx)
	}
	if p.err == nil {
		p.to.add(out, "OK", p.tag)
	} else {
		p.to.add(out, "FAILED", p.tag, []byte(p.err.Error()))
	}
	return out.flushUnless(ctx, moreComing)
}

// start runs a task unless busy says that one runs already. Its failure is sent as an ERROR.
func (d *dealer) start(ctx context.Context, to replier, verb string, busy *atomic.Bool, task func() error) error {
	if busy.Swap(true) {
		return fmt.Errorf("this socket has sent %s already: use another socket", verb)
	}
	d.tasks.Go(func() {
		err := task()
		busy.Store(false)
		if err != nil && ctx.Err() == nil {
			_ = to.send(ctx, "ERROR", []byte(err.Error())) // the reader meets a broken connection too
		}
	})
	return nil
}
