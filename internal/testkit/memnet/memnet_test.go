package memnet_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	"github.com/roq-go/roq/internal/testkit/memnet"
)

var near, far = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")

const port = "10.0.0.2:80"

type pair struct {
	*memnet.Network
	server           *memnet.Process
	dialed, accepted net.Conn
}

func connect(t *testing.T) (p pair) {
	t.Helper()
	p.Network = memnet.New()
	p.server = p.Process(far)
	listener, err := p.server.Listen(port)
	if err == nil {
		p.dialed, err = p.Process(near).Dial(t.Context(), port)
	}
	if err == nil {
		p.accepted, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// transit returns how long one byte takes to arrive, or to fail.
func (p pair) transit() (time.Duration, error) {
	began := time.Now()
	_, err := p.dialed.Write([]byte{1})
	if err == nil {
		_, err = p.accepted.Read(make([]byte, 1))
	}
	return time.Since(began), err
}

func TestAStreamKeepsTheContractOfAConn(t *testing.T) {
	t.Parallel()
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		p := connect(t)
		return p.dialed, p.accepted, p.server.Kill, nil
	})
}

func TestLinksHoldBytesBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		link      memnet.Link
		healAfter time.Duration
		want      time.Duration
		wantErr   error
	}{
		"a delay":     {memnet.Link{Delay: time.Second}, time.Hour, time.Second, nil},
		"a short cut": {memnet.Link{Cut: true}, 5 * time.Second, 5 * time.Second, nil},
		"a long cut":  {memnet.Link{Cut: true}, time.Hour, 30 * time.Second, syscall.ETIMEDOUT},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := connect(t)
			p.SetLink(near, far, c.link)
			defer time.AfterFunc(c.healAfter, p.Heal).Stop()
			if took, err := p.transit(); took != c.want || !errors.Is(err, c.wantErr) {
				t.Errorf("with %s, a byte took %v: %v", name, took, err)
			}
		})
	}
}

func TestADeadProcessRefusesAndADeadMachineIsSilent(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		p := connect(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		p.server.Kill()
		if _, err := p.dialed.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("reading from a killed process: %v", err)
		}
		if _, err := p.Process(near).Dial(ctx, port); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dialling a killed process: %v", err)
		}
		p.SetDown(far, true)
		if _, err := p.Process(near).Dial(ctx, port); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("dialling a machine that is down: %v", err)
		}
	})
}
