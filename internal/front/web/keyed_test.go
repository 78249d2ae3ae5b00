package web_test

import (
	"strings"
	"testing"
)

func TestARepeatedRequestIsStoredOnce(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		const queue, id = "/api/queues/k", "Idempotency-Key"
		p.expect(nobody, "POST /api/queues", `{"name":"k","keyed":{"key_parts":33}}`, 400, "from 1 to 32")
		p.expect(nobody, "POST /api/queues", `{"name":"k","keyed":{"key_parts":1}}`, 201, `"keyed":{"key_parts":1,"dedupe_window_ms":600000,`)
		p.expect(nobody, "POST /api/queues", `{"name":"q","keyed":{},"if_not_exists":true}`, 409, "is durable, not keyed")

		const publish = "POST " + queue + "/messages?key=a"
		first := p.expect(nobody, publish, "first", 201, `"duplicate":false`, id, "é 1")
		p.expect(nobody, publish, "again", 201, strings.Replace(first, "false", "true", 1), id, "é 1")
		p.expect(nobody, "POST "+queue+"/exchanges", "", 204, "")
		p.expect(nobody, "DELETE "+queue+"/exchanges/1", "", 204, "")
		p.expect(nobody, publish, "at another home", 201, strings.Replace(first, "false", "true", 1), id, "é 1")

		p.expect(nobody, publish, "", 400, id+": it is empty", id, "")
		p.expect(nobody, publish, "", 400, "only one value", id, "1", id, "2")
		p.expect(nobody, publish, "", 400, "the limit is 255", id, strings.Repeat("x", 256))
		p.expect(nobody, "POST "+messages, "", 400, "--keyed", id, "1")

		for _, path := range []string{"/messages", "/messages/newest"} {
			if got := get[messagePage](p, queue+path).Messages; len(got) != 1 || got[0].ID != "é 1" || got[0].Payload != "first" {
				t.Errorf("%s has %+v", path, got)
			}
		}
		if got := p.stream(nobody, queue+"/stream?from=start").next().message; got.ID != "é 1" {
			t.Errorf("the stream has %+v", got)
		}
	})
}
