package gcmconn

import "sync"

// maxIdle bounds the connections that are kept for each address.
const maxIdle = 4

// pool keeps connections between requests.
type pool struct {
	mu   sync.Mutex
	idle map[string][]*conn // is nil once the pool is closed
}

// get returns an idle connection to addr, or nil.
func (p *pool) get(addr string) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.idle[addr]
	if len(conns) == 0 {
		return nil
	}
	p.idle[addr] = conns[1:]
	return conns[0]
}

// put keeps c if there is room, and closes it otherwise.
func (p *pool) put(addr string, c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil || len(p.idle[addr]) >= maxIdle {
		c.close()
		return
	}
	p.idle[addr] = append(p.idle[addr], c)
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conns := range p.idle {
		for _, c := range conns {
			c.close()
		}
	}
	p.idle = nil
}
