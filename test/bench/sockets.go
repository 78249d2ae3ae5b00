package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// sockets are the connections of a socket case, ready for its load.
type sockets struct {
	script      *script
	publishers  []net.Conn
	subscribers []*subscriber
}

// A socketLoad measures a broker through open sockets.
type socketLoad func(*turn, *sockets) sample

// on returns a contender's turn at this load.
func (load socketLoad) on(start starter, tr traffic) func(*turn) sample {
	return func(t *turn) sample {
		s := t.connect(start(t, tr), tr)
		measured := load(t, s)
		s.finish(t, measured.Messages)
		return measured
	}
}

func (t *turn) connect(e endpoint, tr traffic) *sockets {
	s := &sockets{script: newScript(e.protocol, tr)}
	for range tr.subscribers {
		c := t.dial(e.back)
		e.protocol.handshakeAsSubscriber(t, c, keyPrefix)
		s.subscribers = append(s.subscribers, &subscriber{conn: c, verifier: s.script.verifier(), buffer: make([]byte, readSize)})
	}
	for range tr.publishers {
		c := t.dial(e.front)
		e.protocol.handshakeAsPublisher(t, c)
		s.publishers = append(s.publishers, c)
	}
	t.addOtherSubscriptions(e, s.publishers[0], tr.otherSubscriptions)
	for _, sub := range s.subscribers {
		t.probe(s.publishers[0], s.script.sentMarker, sub.conn, func() (bool, error) {
			err := sub.read()
			return sub.attached, err
		})
	}
	return s
}

// dial returns a connection that is closed when the turn ends.
func (t *turn) dial(addr string) (c net.Conn) {
	t.await(addr+" accepts a connection", func(ctx context.Context) (err error) {
		c, err = new(net.Dialer).DialContext(ctx, "tcp", addr)
		return err
	})
	context.AfterFunc(t.Context(), func() { c.Close() })
	return c
}

// addOtherSubscriptions makes subscriptions that the load does not match, a hundred on each connection.
// Each begins with one of the load's keys, so only the end of a key tells that it does not match.
func (t *turn) addOtherSubscriptions(e endpoint, publisher net.Conn, subscriptions int) {
	const perConnection = 100
	for first := 0; first < subscriptions; first += perConnection {
		var prefixes []string
		for i := first; i < min(first+perConnection, subscriptions); i++ {
			prefixes = append(prefixes, fmt.Sprintf("%s%03d.%02d", keyPrefix, i%crowdedKeys, i/crowdedKeys))
		}
		c, ownKey := t.dial(e.back), fmt.Sprintf("probe%05d", first)
		e.protocol.handshakeAsSubscriber(t, c, append(prefixes, ownKey)...)
		message, _ := e.protocol.encode(ownKey, 0, nil)
		t.probe(publisher, message, c, func() (bool, error) {
			n, err := c.Read(make([]byte, 1))
			return n > 0, err
		})
	}
}

// probe publishes a message until read gets it from subscriber, since ZeroMQ confirms no subscription.
func (t *turn) probe(publisher net.Conn, message []byte, subscriber net.Conn, read func() (arrived bool, err error)) {
	for began := time.Now(); time.Since(began) < timeout; {
		t.send(publisher, message)
		t.Must(subscriber.SetReadDeadline(time.Now().Add(5 * time.Millisecond)))
		arrived, err := read()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Must(err)
		}
		if arrived {
			t.Must(subscriber.SetReadDeadline(time.Time{}))
			return
		}
	}
	t.Fatalf("a subscription never took effect")
}

const readSize = 256 << 10

// A subscriber checks all that it reads.
type subscriber struct {
	*verifier
	conn   net.Conn
	buffer []byte
	held   int // bytes of an unfinished message, at the start of buffer
}

func (s *subscriber) read() error {
	n, err := s.conn.Read(s.buffer[s.held:])
	if err != nil {
		return fmt.Errorf("after %d messages: %w", s.messages, err)
	}
	rest, err := s.verify(s.buffer[:s.held+n])
	s.held = copy(s.buffer, rest)
	return err
}

// finish sends the closing marker, and checks that each subscriber has had exactly what was sent before it.
func (s *sockets) finish(t *turn, sent int64) {
	t.send(s.publishers[0], s.script.sentMarker)
	for _, sub := range s.subscribers {
		for !sub.ended {
			t.Must(sub.read())
		}
		t.Must(sub.checkCount(sent))
	}
}

// windowBatches is how many batches may be on their way to a subscriber.
const windowBatches = 40

// floodSockets publishes as fast as the slowest subscriber receives. A failure ends the turn, which
// closes the sockets, and so frees the other goroutines.
func floodSockets(t *turn, s *sockets) sample {
	return t.measure(func() int64 { return s.flood(t) })
}

func (s *sockets) flood(t *turn) (sent int64) {
	// A subscriber's channel has a count for each batch that it has yet to read, so a full channel
	// is a full window.
	var windows []chan int64
	for _, sub := range s.subscribers {
		window := make(chan int64, windowBatches)
		windows = append(windows, window)
		wait := t.Go(func() {
			for want := range window {
				t.Must(sub.readUntil(want))
			}
		})
		defer wait()
		defer close(window)
	}
	for n, began := 0, time.Now(); n == 0 || time.Since(began) < t.length; n++ {
		sent += int64(s.script.perBatch)
		for _, window := range windows {
			select {
			case window <- sent:
			case <-t.Context().Done():
				t.Must(context.Cause(t.Context()))
			}
		}
		publisher, round := n%len(s.publishers), n/len(s.publishers)
		t.send(s.publishers[publisher], s.script.piece(publisher, round, s.script.perBatch))
	}
	return sent
}

func (s *subscriber) readUntil(messages int64) error {
	for s.messages < messages {
		if err := s.read(); err != nil {
			return err
		}
	}
	return nil
}

// oneAtATime publishes each message when the one before has arrived, and measures its delay.
func oneAtATime(t *turn, s *sockets) sample {
	var delays []time.Duration
	measured := t.measure(func() int64 {
		for began := time.Now(); len(delays) == 0 || time.Since(began) < t.length; {
			sentAt := time.Now()
			t.send(s.publishers[0], s.script.piece(0, len(delays), 1))
			t.Must(s.subscribers[0].readUntil(int64(len(delays) + 1)))
			delays = append(delays, time.Since(sentAt))
		}
		return int64(len(delays))
	})
	return measured.withDelays(delays)
}
