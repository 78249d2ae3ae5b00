package replica

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

func (c *cluster) envelope(group string, m *pb.Message) []byte {
	envelope, ok := c.host(m.GetFrom()).appendMessage(protowire.AppendString(nil, hostOf(m.GetFrom())), group, m)
	if !ok {
		c.t.Fatal("cannot encode ", m)
	}
	return envelope
}

func message(kind pb.MessageType, from, to, term uint64, entries ...commitlog.Entry) *pb.Message {
	return &pb.Message{Type: kind.Enum(), From: &from, To: &to, Term: &term, Entries: convert(entries, toRaft)}
}

func TestBadMessagesAreRefusedAndDoNoHarm(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 2)
		for name, m := range map[string]*pb.Message{
			"local type":        message(pb.MsgHup, 2, 1, 2),
			"from itself":       message(pb.MsgHeartbeat, 1, 1, 2),
			"no term":           message(pb.MsgVote, 2, 1, 0),
			"empty proposal":    message(pb.MsgProp, 2, 1, 0),
			"forwarded change":  message(pb.MsgProp, 2, 1, 0, commitlog.Entry{Type: typeMembership}),
			"hole in an append": message(pb.MsgApp, 2, 1, 9, commitlog.Entry{Index: 5, Term: 9}),
			"unreadable change": message(pb.MsgApp, 2, 1, 9, commitlog.Entry{Index: 1, Term: 9, Type: typeMembership, Data: []byte{255}}),
			"empty snapshot":    message(pb.MsgSnap, 2, 1, 9),
		} {
			if c.host(1).Receive(c.envelope("orders", m)) == nil {
				c.t.Errorf("%s: no error", name)
			}
		}

		beyond := message(pb.MsgAppResp, 2, 1, 2)
		beyond.Index = new(uint64(1000))
		c.must(c.host(1).Receive(c.envelope("orders", beyond)))
		c.must(c.host(1).Receive(c.envelope("orders", message(pb.MsgProp, 2, 1, 0, commitlog.Entry{Type: TypeProposal}))))
		c.must(c.host(1).Receive(c.envelope("unknown", message(pb.MsgHeartbeat, 2, 1, 99))))
		c.must(c.host(1).Receive(c.envelope("orders", message(pb.MsgHeartbeat, 2, 77, 99))))

		whole := c.envelope("unknown", message(pb.MsgApp, 2, 1, 2, commitlog.Entry{Index: 1, Term: 2, Data: []byte("data")}))
		random, refused := rand.New(rand.NewPCG(3, 4)), 0
		for range 5000 {
			body := slices.Clone(whole[:len(whole)-random.IntN(2)*random.IntN(len(whole))])
			body[random.IntN(len(body))] = byte(random.Uint32())
			if c.host(1).Receive(body) != nil {
				refused++
			}
		}
		if refused < 2500 {
			c.t.Errorf("only %d mangled envelopes were refused", refused)
		}
		c.write(1, 2)
		c.agree(1, 2, 3)
	})
}

func TestPanicInRaftEndsOnlyThatRun(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 2)
		c.agree(1, 2, 3)

		c.isolate(3)
		g := c.members[3]
		last := g.Log().Last()
		m := message(pb.MsgApp, 1, 3, last.Term, commitlog.Entry{Index: 2, Term: last.Term + 1})
		m.Index, m.LogTerm = &last.Index, &last.Term
		g.deliver(inbound{host: hostOf(1), message: m}, 0) // it contradicts a committed entry
		if err := c.end(3); err == nil || IsDamage(err) {
			c.t.Fatalf("Run ended with %v", err)
		}
		c.drop(nil)
		c.must(c.open(3, false))
		c.write(1, 1)
		c.agree(1, 2, 3)
	})
}

func TestHeartbeatsToOneHostShareAnEnvelope(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		bodies := make(chan []byte, 100)
		transport := NewTransport("a", func(_ string, body []byte) bool { bodies <- slices.Clone(body); return true }, nil)
		defer transport.Close()
		for group := range cap(bodies) {
			transport.sendMessage("b", fmt.Sprint(group), message(pb.MsgHeartbeat, 1, 2, 1))
		}
		time.Sleep(tickEvery)
		heartbeats := 0
		if err := decodeEnvelope(<-bodies, absorbNothing, func(string, inbound, int) { heartbeats++ }); err != nil || heartbeats != cap(bodies) {
			t.Errorf("the first envelope has %d heartbeats: %v", heartbeats, err)
		}
	})
}
