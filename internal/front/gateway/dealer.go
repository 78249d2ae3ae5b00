package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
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
	// unanswered and the answerer that reads it are made at the first PUB, so a worker holds no large buffer.
	unanswered chan publication
	answerer   sync.WaitGroup
	answerErr  error
	// connected ends later than the reading does, so that the PUBs that were read are still answered.
	connected context.Context
	// tasks counts the socket's worker, its replay and its calls, and active all those but the replay.
	tasks  sync.WaitGroup
	active tally
	worker atomic.Pointer[worker]
	jobs   jobs
	calls  atomic.Int64
	// answering is a lock, which a call holds from finding room for its answer to writing it.
	answering chan struct{}
	replaying atomic.Bool
	// replayed is set once the socket has sent REPLAY.
	replayed bool
	// library is set if the socket's first message was HELLO.
	library *library
}

// publication is a PUB that waits for its answer. It has either a receipt or an error.
type publication struct {
	to      replier
	tag     []byte
	receipt client.Receipt
	err     error
}

func (g *Gateway) serveDealer(ctx context.Context, c *zmtp.Conn) error {
	d := &dealer{answering: make(chan struct{}, 1), sender: g.newSender(c), connected: ctx}
	reading, stopTasks := context.WithCancel(ctx)
	defer context.AfterFunc(g.stopping, func() { d.endReading(reading) })()
	err := d.read(reading)
	if d.replayed {
		g.countCutOff(c, err)
	}
	stopTasks()
	if d.unanswered != nil {
		close(d.unanswered)
	}
	d.answerer.Wait()
	d.tasks.Wait()
	if d.library != nil {
		d.library.end()
	}
	return errors.Join(err, d.answerErr)
}

// endReading is the socket's part of a shutdown. The answers to its running jobs are still read.
func (d *dealer) endReading(reading context.Context) {
	d.active.await(reading, finishTimeout)
	if reading.Err() == nil {
		d.conn.SetReadDeadline(time.Now())
	}
}

func (d *dealer) read(ctx context.Context) error {
	for first := true; ; first = false {
		frames, fault, err := d.receive()
		if err != nil {
			return err
		}
		if first && fault == nil && string(frames[0]) == "HELLO" {
			return d.serveLibrary(ctx, frames[1:])
		}
		to := replier{conn: d.conn, delimited: len(frames) > 1 && len(frames[0]) == 0}
		if to.delimited {
			frames = frames[1:]
		}
		if mistake := d.execute(ctx, to, frames, fault); mistake != nil {
			if err := to.send(ctx, "ERROR", []byte(mistake.Error())); err != nil {
				return err
			}
		}
	}
}

// execute carries out one message, and returns what is wrong with it.
func (d *dealer) execute(ctx context.Context, to replier, frames [][]byte, fault error) error {
	verb, args := string(frames[0]), frames[1:]
	switch {
	case verb == "PUB":
		return d.pub(ctx, to, args, fault)
	case verb == "CALL":
		return d.call(ctx, to, args, fault)
	case fault != nil:
		return fault
	case verb == "REPLAY":
		d.replayed = true
		return d.replay(ctx, to, args)
	case verb == "WORK":
		return d.work(ctx, to, args)
	case verb == "STOP":
		return d.stop(args)
	case jobVerbs[verb] != nil:
		answer, err := jobVerbs[verb](args)
		if err != nil {
			return err
		}
		return d.answerPlain(ctx, answer)
	}
	return fmt.Errorf("unknown verb %.32q: start with PUB, CALL, WORK, ACK, NACK, REJECT, RELEASE, EXTEND, STOP or REPLAY", verb)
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
	d.answerInTurn(p)
	return nil
}

// answerInTurn has p answered after the publications before it. It blocks while maxUnanswered of them wait.
func (d *dealer) answerInTurn(p publication) {
	if d.unanswered == nil {
		d.unanswered = make(chan publication, maxUnanswered)
		var out answers = &pubAnswers{}
		if d.library != nil {
			out = &receipts{}
		}
		d.answerer.Go(func() { d.answerErr = d.answerAll(out) })
	}
	d.unanswered <- p
}

// answers collects the replies to publications, for one write.
type answers interface {
	add(publication) (isFull bool)
	flush(context.Context, *zmtp.Conn) error
}

// pubAnswers has a message for each PUB.
type pubAnswers struct{ out relay.Batch }

func (a *pubAnswers) add(p publication) (isFull bool) {
	if p.err == nil {
		p.to.add(&a.out, "OK", p.tag)
	} else {
		p.to.add(&a.out, "FAILED", p.tag, []byte(p.err.Error()))
	}
	return a.out.IsFull()
}

func (a *pubAnswers) flush(ctx context.Context, c *zmtp.Conn) error { return flush(ctx, c, &a.out) }

// answerAll replies to each publication in turn. After a failure it goes on receiving them, so that the reader never blocks.
func (d *dealer) answerAll(out answers) (err error) {
	for p := range d.unanswered {
		if err == nil {
			err = d.answer(d.connected, p, out)
		}
	}
	return err
}

// answer adds the reply to p to out, which it writes before any wait.
func (d *dealer) answer(ctx context.Context, p publication, out answers) error {
	if p.err == nil {
		select {
		case <-p.receipt.Done():
		default:
			if err := out.flush(ctx, d.conn); err != nil {
				return err
			}
		}
		p.err = p.receipt.Wait(ctx)
	}
	isFull := out.add(p)
	if len(d.unanswered) > 0 && !isFull {
		return nil
	}
	return out.flush(ctx, d.conn)
}

// goActive runs a worker or a call, which a shutdown gives time to finish.
func (d *dealer) goActive(task func()) {
	d.active.add(1)
	d.g.active.add(1)
	d.tasks.Go(func() {
		defer d.g.active.add(-1)
		defer d.active.add(-1)
		task()
	})
}

func parseCount(what string, text []byte, most int) (int, error) {
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("%s must be from 1 to %d, not %.32q", what, most, text)
	}
	return n, nil
}

func parseMillis(what string, text []byte) (time.Duration, error) {
	millis, err := strconv.ParseUint(string(text), 10, 32)
	if err != nil {
		return 0, fmt.Errorf("the %s must be a number of milliseconds, under 49 days, not %.32q", what, text)
	}
	return time.Duration(millis) * time.Millisecond, nil
}
