package gcm

import (
	"bytes"
	"fmt"
	"testing"
	"unicode/utf8"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

func TestBadRequestsGetTheirReason(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		admin, lookup := r.config.AdminPort, r.config.LookupPort
		whole := bsonproto.Marshal(doc{"CMD": create, "QName": "x"})
		for _, port := range []int{admin, lookup} {
			for body, want := range map[string]string{
				"":                           "neither a whole BSON document nor text",
				"hello,there":                "neither a whole BSON document nor text",
				string(whole[:len(whole)-3]): "neither a whole BSON document nor text",
				"\xac\xed\x00\x05":           "neither a whole BSON document nor text",
				"9999,q":                     "unknown command 9999",
				"2101,q":                     "takes a BSON document",

				string(bsonproto.Marshal(doc{})):                        "needs a command number",
				string(bsonproto.Marshal(doc{"CMD": 2101.5})):           "whole number",
				string(bsonproto.Marshal(doc{"CMD": 2101})):             "needs a queue's name",
				string(bsonproto.Marshal(doc{"CMD": 2101, "QName": 7})): "QName",
			} {
				r.send(port, []byte(body)).fails(bsonproto.ReasonInvalid, want)
			}
			r.send(port, whole, whole).fails(bsonproto.ReasonInvalid, "one frame")
			r.send(port, make([]byte, r.config.Server.Limits().Request+1)).fails(bsonproto.ReasonInvalid, "too large")
		}
		r.send(lookup, whole).fails(bsonproto.ReasonInvalid, fmt.Sprint("send it to port ", admin))
		r.do(bsonproto.CmdLookup, "q").fails(bsonproto.ReasonInvalid, fmt.Sprint("send it to port ", lookup))
		r.lookup(doc{"CMD": 1007}).fails(bsonproto.ReasonInvalid, "text only")
		r.lookup(doc{"CMD": 2900}).fails(bsonproto.ReasonInvalid, "DEALER")
		r.do(create, "../up").fails(bsonproto.ReasonInvalid, "invalid queue name")
		r.do(create, "q").fails(bsonproto.ReasonUnavailable, "no host is connected")

		ports := replyOf[bsonproto.DescribeReply](r.lookup(doc{"CMD": bsonproto.CmdDescribe}))
		same(t, []int{ports.AdminPort, ports.TopologyPort}, []int{admin, r.config.TopologyPort})
	})
}

func TestNoCloudIsInUse(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		var reply doc
		must(t, bsonproto.Unmarshal(r.answer(t.Context(), adminPort, auth.Anyone(), bsonproto.Marshal(doc{"CMD": 2009})), &reply))
		same(t, reply["cloud.use"], any(false))
	})
}

func FuzzEveryRequestGetsAReply(f *testing.F) {
	for _, seed := range []string{"", "2000,q", "1007,q", "\xac\xed", "2003,\xff"} {
		f.Add([]byte(seed))
	}
	for _, cmd := range []int{2000, 2001, 2002, 2003, 2004, 2005, 2006, 2007, 2100, 2101, 2102, 2103, 2104, 2113, 2114, 2115, 2116, 2900, 2901, 2902} {
		f.Add(bsonproto.Marshal(doc{"CMD": cmd, "QName": "q", "Host": "h", "AUTOSCALING_NAME": "n", "AUTOSCALING_Q": doc{}}))
	}
	r := start(f, newConfig(f))
	r.text("1007,q").is("") // Run has begun
	f.Fuzz(func(t *testing.T, body []byte) {
		answers := [][]byte{r.answer(t.Context(), adminPort, auth.Anyone(), body)}
		if answer := r.answer(t.Context(), lookupPort, auth.Anyone(), body); len(answer) > 0 || !bytes.Contains(body, []byte("1007,")) {
			answers = append(answers, answer)
		}
		for _, answer := range answers {
			var reply bsonproto.Reply
			must(t, bsonproto.Unmarshal(answer, &reply))
			if reply.Err() != nil && (reply.Comment == "" || len(reply.Comment) > 4096 || !utf8.ValidString(reply.Comment)) {
				t.Fatalf("the comment is %q", reply.Comment)
			}
		}
	})
}
