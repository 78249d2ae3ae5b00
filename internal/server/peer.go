package server

import (
	"context"
	"sync"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxRequired bounds the rights that one connection may depend on.
const maxRequired = 4096

// peer is attached to each connection that a [Service] is given. It cuts the connection off when the caller loses
// its login, or a right that the connection depends on.
type peer struct {
	conn       *zmtp.Conn
	caller     *auth.Caller
	maxRequest int

	mu       sync.Mutex
	required map[right]struct{}
	// lost is the refusal that cuts the connection off, as soon as that is not delayed.
	lost    error
	delayed bool
}

type right struct {
	need  auth.Need
	queue string
}

func peerOf(c *zmtp.Conn) *peer { return c.Attachment.(*peer) }

// Caller returns who is at the other end of a connection that a [Service] was given.
func Caller(c *zmtp.Conn) *auth.Caller { return peerOf(c).caller }

// Require is [auth.Caller.Check] for what lasts: if it passes, the connection is closed when the caller loses the right.
func Require(c *zmtp.Conn, need auth.Need, queue string) error {
	p, wanted := peerOf(c), right{need, queue}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.caller.Check(need, queue); err != nil || !p.caller.IsUser() || need&auth.Login != 0 {
		return err
	}
	if _, known := p.required[wanted]; !known && len(p.required) >= maxRequired {
		return auth.Refused("one connection may use its rights on %d queues: open another", maxRequired)
	}
	if p.required == nil {
		p.required = map[right]struct{}{}
	}
	p.required[wanted] = struct{}{}
	return nil
}

// DelayCutOff keeps the connection open until done is called, even if the caller loses its login meanwhile.
// It lets a request that has been admitted get its reply, and so must cover only a bounded wait.
func DelayCutOff(c *zmtp.Conn) (done func()) {
	p := peerOf(c)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delayed = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.delayed = false
		p.cutOffIfLost()
	}
}

// watch follows the caller's login and rights until stop is called, which says why it cut the connection off, if it did.
func (p *peer) watch() (stop func() error) {
	if !p.caller.IsUser() {
		return func() error { return nil }
	}
	stopRights, stopLogin := p.caller.OnChange(p.recheck), context.AfterFunc(p.caller.Valid(), p.recheck)
	return func() error {
		stopRights()
		stopLogin()
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.lost
	}
}

func (p *peer) recheck() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lost == nil {
		p.lost = p.checkRequired()
	}
	p.cutOffIfLost()
}

func (p *peer) checkRequired() error {
	for r := range p.required {
		if err := p.caller.Check(r.need, r.queue); err != nil {
			return err
		}
	}
	return context.Cause(p.caller.Valid())
}

func (p *peer) cutOffIfLost() {
	if p.lost != nil && !p.delayed {
		p.conn.Interrupt()
	}
}
