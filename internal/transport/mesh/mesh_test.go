package mesh

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	text     Topic = 1
	receiver       = "10.0.0.2:5100"
)

var senderIP, receiverIP = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")

// pair is a mesh that sends to another, on a simulated network.
type pair struct {
	*Mesh
	t        *testing.T
	network  *memnet.Network
	dials    atomic.Int64
	unfit    atomic.Bool // fails the sender's check
	received chan string
	ended    chan error // gets the result of each Serve
}

func simulate(t *testing.T, test func(*testing.T, *pair)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		p := &pair{t: t, network: memnet.New(), received: make(chan string, 100), ended: make(chan error, 100)}
		config := Config{Dial: p.dial, MaxMessage: 1 << 20, Log: slog.New(slog.DiscardHandler)}
		p.Mesh = New(config)
		far := New(config)
		far.Handle(text, func(body []byte) error {
			p.received <- string(body)
			return nil
		})
		l, err := p.network.Process(receiverIP).Listen(receiver)
		if err != nil {
			t.Fatal(err)
		}
		var serving sync.WaitGroup
		serving.Go(func() {
			for socket, err := l.Accept(); err == nil; socket, err = l.Accept() {
				serving.Go(func() {
					c := zmtp.Accept(socket, nil)
					defer c.Release()
					if c.ReadUnsecured() == nil && c.Ready() == nil {
						p.ended <- c.RunOrClose(t.Context(), func() error { return far.Serve(c.Conn) })
					}
				})
			}
		})
		t.Cleanup(serving.Wait)
		defer l.Close()
		defer p.Close()
		test(t, p)
	})
}

func (p *pair) dial(ctx context.Context, host string) (*zmtp.Conn, func() error, error) {
	p.dials.Add(1)
	socket, err := p.network.Process(senderIP).Dial(ctx, host)
	if err != nil {
		return nil, nil, err
	}
	c, err := zmtp.Open(ctx, socket, zmtp.Dealer, zmtp.Login{}, zmtp.Profile{})
	return c, func() error {
		if p.unfit.Load() {
			return errors.New("the host is unfit")
		}
		return nil
	}, err
}

func (p *pair) send(bodies ...string) {
	p.t.Helper()
	for _, body := range bodies {
		if !p.Send(receiver, text, []byte(body)) {
			p.t.Fatalf("%q was not queued", body)
		}
	}
}

// expect lets time pass, and then checks all that has arrived, and the number of dials so far.
func (p *pair) expect(after time.Duration, want string, dials int64) {
	p.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	var got []string
	for len(p.received) > 0 {
		got = append(got, <-p.received)
	}
	if strings.Join(got, " ") != want || p.dials.Load() != dials {
		p.t.Fatalf("got %q after %d dials, want %q after %d", got, p.dials.Load(), want, dials)
	}
}

func TestMessagesArriveInOrderOverOneConnection(t *testing.T) {
	simulate(t, func(_ *testing.T, p *pair) {
		p.network.SetLink(senderIP, receiverIP, memnet.Link{Delay: 50 * time.Millisecond})
		p.send("while", "dialling")
		p.expect(time.Hour, "while dialling", 1)
		p.send("later")
		p.expect(time.Second, "later", 1)
	})
}

func TestASilentConnectionIsReplaced(t *testing.T) {
	simulate(t, func(_ *testing.T, p *pair) {
		p.send("before")
		p.expect(time.Second, "before", 1)
		p.network.SetLink(senderIP, receiverIP, memnet.Link{Cut: true})
		p.expect(maxSilence+time.Second, "", 1) // With nothing to send, it does not dial again.
		p.send("after")
		p.expect(time.Second, "", 2)
		p.network.Heal()
		p.expect(5*time.Second, "after", 2)
	})
}

func TestAHostThatFailsTheCheckGetsNothing(t *testing.T) {
	simulate(t, func(_ *testing.T, p *pair) {
		p.send("fit")
		p.expect(time.Second, "fit", 1)
		p.unfit.Store(true)
		p.expect(2*pulseInterval, "", 1)
		p.send("unfit")
		p.expect(time.Minute, "", 2)
	})
}

func TestBadMessagesEndTheirConnection(t *testing.T) {
	simulate(t, func(t *testing.T, p *pair) {
		for want, frames := range map[string][][]byte{
			"the topic 9 is unknown": {{9}},
			"is one frame":           {{byte(text)}, {}},
			"starts with its topic":  {{}},
			"message too large":      {make([]byte, 2<<20)},
		} {
			c, _, err := p.dial(t.Context(), receiver)
			if err != nil || c.Send([]byte{byte(text)}) != nil || c.Send(frames...) != nil {
				t.Fatalf("could not send: %v", err)
			}
			if err := <-p.ended; !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			c.Close()
		}
	})
}

func TestTheBacklogIsBoundedAndAClosedMeshTakesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, p *pair) {
		p.network.SetDown(receiverIP, true)
		if !p.Send(receiver, text, make([]byte, maxBacklog)) || p.Send(receiver, text, nil) {
			t.Error("the backlog of a host that is being dialled does not end at its limit")
		}
		p.Close()
		if p.Send(receiver, text, nil) {
			t.Error("a closed mesh took a message")
		}
	})
}
