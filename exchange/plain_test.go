package exchange_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestOverlappingPrefixesDeliverOnce(t *testing.T) {
	t.Parallel()
	r := start(t)
	sub, pub := r.subscribe("eu", "eu.", "eu.paris", "eu."), r.dial(cluster.FrontPort, zmtp.Push)
	var chunk []byte
	for _, key := range []string{"eu.paris", "eu.rome", "us", "eu.paris.5", "e", "eu", "eu.end"} {
		chunk = append(chunk, encode(key, "id", "x")...)
	}
	must(t, pub.Write(chunk))
	for _, key := range []string{"eu.paris", "eu.rome", "eu.paris.5", "eu", "eu.end"} {
		expect(t, sub, key, "id", "x")
	}
}

func TestMessageForms(t *testing.T) {
	t.Parallel()
	largest := strings.Repeat("x", maxPayload)
	for name, form := range map[string]struct{ sent, forwarded []string }{
		"two frames":            {[]string{"k", "x"}, []string{"k", "", "x"}},
		"two frames, largest":   {[]string{"k", largest}, []string{"k", "", largest}},
		"three frames, largest": {[]string{"k", "id", largest}, []string{"k", "id", largest}},
		"four frames":           {[]string{"k", "id", "x", "12345678"}, []string{"k", "id", "x", "12345678"}},
		"one frame":             {sent: []string{"k"}},
		"five frames":           {sent: []string{"k", "id", "x", "12345678", "x"}},
		"short time":            {sent: []string{"k", "id", "x", "1234567"}},
		"too large":             {sent: []string{"k", "id", largest + "x"}},
		"two frames, too large": {sent: []string{"k", largest + "x"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			sub, pub := r.subscribe("k"), r.dial(cluster.FrontPort, zmtp.Push)
			must(t, pub.Write(encode("k", "id", "before"), encode(form.sent...), encode("k", "between"),
				encode(form.sent...), encode("k", "id", "after")))
			for _, want := range [][]string{
				{"k", "id", "before"}, form.forwarded, {"k", "", "between"}, form.forwarded, {"k", "id", "after"},
			} {
				if want != nil {
					expect(t, sub, want...)
				}
			}
		})
	}
}

func TestAPublisherLeavesByItsID(t *testing.T) {
	t.Parallel()
	const id = "pé,1"
	for encoding, frame := range map[string]string{"UTF-8": id, "UTF-16BE": "\x00p\x00\xe9\x00,\x001"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			sub, pub, leave := r.subscribe("k"), r.dial(cluster.FrontPort, zmtp.Push), r.dial(cluster.LeavePort, zmtp.Req)
			send(t, pub, "k", frame, "first")
			expect(t, sub, "k", frame, "first")
			r.await("it is listed by its ID", func(s bsonproto.ExchangeStats) bool {
				return s.Publishers == 1 && s.BusiestPublishers[0].ID == id
			})
			for _, request := range []string{"7,stranger", "7,", "8," + id, id} {
				send(t, leave, "", request)
				expect(t, leave, "", "1101")
			}
			send(t, leave, "", "7,"+id)
			expect(t, leave, "", "0")
			r.await("it no longer counts", func(s bsonproto.ExchangeStats) bool { return s.Publishers == 0 })
			send(t, pub, "k", frame, "still on its way")
			expect(t, sub, "k", frame, "still on its way")
		})
	}
}

func TestAMillionSubscriptionsAreRefused(t *testing.T) {
	t.Parallel()
	r := start(t)
	sub, pub, greedy := r.subscribe("k"), r.dial(cluster.FrontPort, zmtp.Push), r.dial(cluster.BackPort, zmtp.Sub)
	for thousand := range 1000 {
		var chunk []byte
		for i := range 1000 {
			chunk = framing.AppendMessage(chunk, fmt.Appendf(nil, "\x01%d.%d", thousand, i))
		}
		if greedy.Write(chunk) != nil {
			break // refused already
		}
		send(t, pub, "k", "id", fmt.Sprint(thousand))
		expect(t, sub, "k", "id", fmt.Sprint(thousand))
	}
	expectHangUp(t, greedy)
	r.await("only the modest subscriber is left", func(s bsonproto.ExchangeStats) bool { return s.Subscribers == 1 })
	send(t, pub, "k", "id", "after")
	expect(t, sub, "k", "id", "after")
}

const burstSize = 2000

// relay returns a function that sends one burst of 128-byte messages through an Exchange, and
// checks the bytes that come out.
func relay(t testing.TB, keys int) func() {
	r := start(t)
	var prefixes []string
	for i := range keys {
		prefixes = append(prefixes, fmt.Sprintf("key.%03d", i))
	}
	var burst []byte
	for i := range burstSize {
		burst = append(burst, encode(prefixes[i%keys], "id", fmt.Sprintf("%128d", i))...)
	}
	sub, pub := r.subscribe(prefixes...), r.dial(cluster.FrontPort, zmtp.Push)
	return func() {
		sub.SetReadDeadline(time.Now().Add(readTimeout))
		must(t, pub.Write(burst))
		for rest := burst; len(rest) > 0; {
			must(t, sub.Fill(1))
			got := sub.Buffered()
			if len(got) > len(rest) || string(got) != string(rest[:len(got)]) {
				t.Fatalf("the burst differs after byte %d", len(burst)-len(rest))
			}
			rest = rest[len(got):]
			sub.Consume(len(got))
		}
	}
}

// It is not parallel, because allocations are counted for the whole process.
func TestNoAllocationPerMessage(t *testing.T) {
	const messages = 100_000
	for _, keys := range []int{1, 400} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) {
			sendBurst := relay(t, keys)
			allocations := testing.AllocsPerRun(1, func() {
				for range messages / burstSize {
					sendBurst()
				}
			})
			t.Logf("%.0f allocations for %d messages", allocations, messages)
			if limit := messages / 200.0; allocations > limit {
				t.Errorf("want at most %.0f", limit)
			}
		})
	}
}

func BenchmarkPlainPath(b *testing.B) {
	for _, keys := range []int{1, 400} {
		b.Run(fmt.Sprint(keys, " keys"), func(b *testing.B) {
			sendBurst := relay(b, keys)
			b.ReportAllocs()
			for b.Loop() {
				sendBurst()
			}
			b.ReportMetric(float64(b.N*burstSize)/b.Elapsed().Seconds(), "msg/s")
		})
	}
}
