package server

import (
	"strings"
	"testing"
)

func TestRepliesRepeatTheEnvelope(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	l := s.start(t, s.echo())
	req, dealer := join(t, l, "REQ", "REP"), join(t, l, "DEALER", "ROUTER")
	for _, frames := range [][]string{{"", "plain"}, {"", ""}, {"request ID", "", "correlated"}} {
		req.send(rawMessage(frames...))
		req.expect(rawMessage(frames...))
	}
	pipelined := rawMessage("bare") + rawMessage("") + rawMessage("hop 1", "hop 2", "", "routed")
	dealer.send(pipelined)
	dealer.expect(pipelined)

	req.send(rawMessage("", "two", "frames"))
	req.expect(rawMessage("", "refused: a request is one frame, and this one has 2"))
	req.expectEcho()
}

func TestAnOversizedRequestGetsAReply(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	l := s.start(t, s.echo())
	bystander, p := join(t, l, "REQ", "REP"), join(t, l, "REQ", "REP")
	p.send(rawMessage("id", "", strings.Repeat("x", 2<<20)))
	p.expect(rawMessage("id", "", "refused: message too large: a frame declares 2097152 bytes, and the limit is 1048576"))
	if extra := p.rest(); extra != "" {
		t.Errorf("got %q after the refusal", extra)
	}
	bystander.expectEcho()
}
