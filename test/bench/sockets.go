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
type socketLoad func(context.Context, *turn, *sockets) (sample, error)

// on returns a contender's turn at this load.
func (load socketLoad) on(open opener, tr traffic) func(context.Context, *turn) (sample, error) {
	return func(ctx context.Context, t *turn) (sample, error) {
		e, err := open(ctx, t, tr)
		if err != nil {
			return sample{}, err
		}
		s, err := connect(ctx, t, e, tr)
		if err != nil {
			return sample{}, err
		}
		return load(ctx, t, s)
	}
}

func connect(ctx context.Context, t *turn, e entrance, tr traffic) (*sockets, error) {
	s := &sockets{script: newScript(e.dialect, tr)}
	for range tr.subscribers {
		c, err := dial(ctx, t, e.back, func(c net.Conn) error { return e.dialect.greetAsSubscriber(c, keyPrefix) })
		if err != nil {
			return nil, err
		}
		s.subscribers = append(s.subscribers, &subscriber{conn: c, follower: s.script.follower(), buffer: make([]byte, readSize)})
	}
	for range tr.publishers {
		c, err := dial(ctx, t, e.front, e.dialect.greetAsPublisher)
		if err != nil {
			return nil, err
		}
		s.publishers = append(s.publishers, c)
	}
	if err := s.addBystanders(ctx, t, e, tr.otherSubscriptions); err != nil {
		return nil, err
	}
	for _, sub := range s.subscribers {
		err := s.knock(s.script.sentMarker, sub.conn, func() (bool, error) {
			err := sub.read()
			return sub.attached, err
		})
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// dial returns a connection that has been greeted, and is closed when ctx or the turn ends.
func dial(ctx context.Context, t *turn, addr string, greet func(net.Conn) error) (c net.Conn, err error) {
	err = t.await(ctx, addr, func(ctx context.Context) (err error) {
		c, err = new(net.Dialer).DialContext(ctx, "tcp", addr)
		return err
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { c.Close() })
	return c, greet(c)
}

// addBystanders makes subscriptions that the load does not match, a hundred on each connection.
// Each begins with one of its keys, so only the end of a key tells that it does not match.
func (s *sockets) addBystanders(ctx context.Context, t *turn, e entrance, subscriptions int) error {
	const perConnection = 100
	for first := 0; first < subscriptions; first += perConnection {
		var prefixes []string
		for i := first; i < min(first+perConnection, subscriptions); i++ {
			prefixes = append(prefixes, fmt.Sprintf("%s%03d.%02d", keyPrefix, i%crowdedKeys, i/crowdedKeys))
		}
		prefixes = append(prefixes, fmt.Sprintf("knock%05d", first)) // for nobody else
		c, err := dial(ctx, t, e.back, func(c net.Conn) error { return e.dialect.greetAsSubscriber(c, prefixes...) })
		if err != nil {
			return err
		}
		forLast, _ := e.dialect.encode(prefixes[len(prefixes)-1], 0, nil)
		err = s.knock(forLast, c, func() (bool, error) {
			n, err := c.Read(make([]byte, 1))
			return n > 0, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// knock publishes a message until read has it from c, since ZeroMQ confirms no subscription.
func (s *sockets) knock(message []byte, c net.Conn, read func() (heard bool, err error)) error {
	const pause = 5 * time.Millisecond
	for began := time.Now(); time.Since(began) < patience; {
		if _, err := s.publishers[0].Write(message); err != nil {
			return err
		}
		if err := c.SetReadDeadline(time.Now().Add(pause)); err != nil {
			return err
		}
		heard, err := read()
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if heard {
			return c.SetReadDeadline(time.Time{})
		}
	}
	return errors.New("a subscription never took effect")
}

const readSize = 256 << 10

// A subscriber checks all that it reads.
type subscriber struct {
	*follower
	conn   net.Conn
	buffer []byte
	held   int // bytes of an unfinished message, at the start of buffer
}

func (s *subscriber) read() error {
	n, err := s.conn.Read(s.buffer[s.held:])
	if err != nil {
		return fmt.Errorf("after %d messages: %w", s.messages, err)
	}
	rest, err := s.follow(s.buffer[:s.held+n])
	s.held = copy(s.buffer, rest)
	return err
}

// finish sends the closing marker, and checks that each subscriber has had exactly what was sent before it.
func (s *sockets) finish(sent int64) error {
	if _, err := s.publishers[0].Write(s.script.sentMarker); err != nil {
		return err
	}
	for _, sub := range s.subscribers {
		for !sub.ended {
			if err := sub.read(); err != nil {
				return err
			}
		}
		if err := sub.verify(sent); err != nil {
			return err
		}
	}
	return nil
}
