package server

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

func TestRepliesRepeatTheEnvelope(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	l := s.start(t, s.echo())
	req, dealer := join(t, l, "REQ", "REP"), join(t, l, "DEALER", "ROUTER")
	for _, frames := range [][]string{{"", "plain"}, {"", ""}, {"request ID", "", "correlated"}} {
		req.Send(rawzmtp.Message(frames...))
		req.Expect(rawzmtp.Message(frames...))
	}
	pipelined := rawzmtp.Message("bare") + rawzmtp.Message("") + rawzmtp.Message("hop 1", "hop 2", "", "routed")
	dealer.Send(pipelined)
	dealer.Expect(pipelined)

	req.Send(rawzmtp.Message("", "two", "frames"))
	req.Expect(rawzmtp.Message("", "refused: a request is one frame, and this one has 2"))
	req.expectEcho()
}

func TestAnOversizedRequestGetsAReply(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	l := s.start(t, s.echo())
	bystander, p := join(t, l, "REQ", "REP"), join(t, l, "REQ", "REP")
	p.Send(rawzmtp.Message("id", "", strings.Repeat("x", 2<<20)))
	p.Expect(rawzmtp.Message("id", "", "refused: message too large: a frame declares 2097152 bytes, and the limit is 1048576"))
	if extra := p.rest(); extra != "" {
		t.Errorf("got %q after the refusal", extra)
	}
	bystander.expectEcho()
}
