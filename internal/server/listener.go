package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/backoff"
)

// Listener serves one port. It ends in phases: StopAccepting, then whatever draining its owner
// does, then Close.
type Listener struct {
	server  *Server
	service Service
	socket  net.Listener

	accepting     context.Context
	stopAccepting context.CancelFunc
	serving       context.Context
	stopServing   context.CancelFunc
	acceptor      sync.WaitGroup
	handlers      sync.WaitGroup
}

// Listen binds addr. Peers wait in the kernel's backlog until Start.
func (s *Server) Listen(addr string, service Service) (*Listener, error) {
	socket, err := s.network.Listen(addr)
	if err != nil {
		return nil, fmt.Errorf("%s port: %w", service.Name, err)
	}
	l := &Listener{server: s, service: service, socket: socket}
	l.accepting, l.stopAccepting = context.WithCancel(context.Background())
	l.serving, l.stopServing = context.WithCancel(context.Background())
	return l, nil
}

// Port returns the port that was bound.
func (l *Listener) Port() int { return l.socket.Addr().(*net.TCPAddr).Port }

// Start begins to accept connections.
func (l *Listener) Start() { l.acceptor.Go(l.accept) }

// StopAccepting frees the port, and leaves the open connections alone.
func (l *Listener) StopAccepting() {
	l.stopAccepting()
	_ = l.socket.Close() // It fails only when it is closed already.
	l.acceptor.Wait()
}

// Close frees the port, closes every connection, and waits for their goroutines.
func (l *Listener) Close() {
	l.StopAccepting()
	l.stopServing()
	l.handlers.Wait()
}

func (l *Listener) accept() {
	s := l.server
	retry := backoff.Backoff{Min: 5 * time.Millisecond, Max: time.Second}
	for {
		socket, err := l.socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // The process is out of descriptors or memory, which passes.
			s.log.Warn("cannot accept connections; backing off", "port", l.service.Name, "cause", err)
			retry.Wait(l.accepting)
			continue
		}
		retry.Reset()
		if s.open.Add(1) > s.limits.hardConnections() {
			s.open.Add(-1)
			s.overLimit.Add(1)
			_ = socket.Close() // Nothing was written that could be lost.
			s.log.Warn("closed a newcomer at the hard connection limit", "port", l.service.Name)
			continue
		}
		l.handlers.Go(func() {
			defer s.open.Add(-1)
			s.handle(l.serving, socket, &l.service)
		})
	}
}

// Listeners are the ports of one owner.
type Listeners []*Listener

// ListenAll binds every address or none.
func (s *Server) ListenAll(services map[string]Service) (Listeners, error) {
	var all Listeners
	for addr, service := range services {
		l, err := s.Listen(addr, service)
		if err != nil {
			all.Close()
			return nil, err
		}
		all = append(all, l)
	}
	return all, nil
}

// Start calls [Listener.Start] on each.
func (all Listeners) Start() { all.each((*Listener).Start) }

// StopAccepting calls [Listener.StopAccepting] on each.
func (all Listeners) StopAccepting() { all.each((*Listener).StopAccepting) }

// Close calls [Listener.Close] on each.
func (all Listeners) Close() { all.each((*Listener).Close) }

func (all Listeners) each(do func(*Listener)) {
	for _, l := range all {
		do(l)
	}
}
