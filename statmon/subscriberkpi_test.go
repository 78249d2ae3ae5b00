package statmon

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

// readKPI takes a report whose frames are separated by "|".
func readKPI(report string) (bsonproto.SubscriberKPI, error) {
	var frames [][]byte
	for frame := range strings.SplitSeq(report, "|") {
		frames = append(frames, []byte(frame))
	}
	kpi, err := parseSubscriberKPI(frames)
	if err != nil {
		return kpi, err
	}
	return kpi, checkSubscriberKPI(kpi)
}

func TestASubscribersIDMayHoldCommas(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"sub", "a,b,3", ",", "", "é", strings.Repeat("x", maxSubscriberID)} {
		want := bsonproto.SubscriberKPI{Minute: "2", TotalReceived: "300", Received: "40", Subscriber: id, MeanLatency: "1.5"}
		if got, err := readKPI("31,2,300,40," + id + ",1.5"); got != want || err != nil {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestBadSubscriberReportsAreRefused(t *testing.T) {
	t.Parallel()
	for report, cause := range map[string]string{
		"":                                "want one frame",
		"31,1,2,3,id":                     "want one frame",
		"32,1,2,3,id,4":                   "want one frame",
		"31,1,2,3,id,4|more":              "want one frame",
		"31,x,2,3,id,4":                   `"x" is not a whole number`,
		"31,1,2.5,3,id,4":                 `"2.5" is not a whole number`,
		"31,1,2,,id,4":                    `"" is not a whole number`,
		"31,1,9223372036854775808,3,id,4": "is not a whole number",
		"31,1,2,3,id,":                    "mean latency",
		"31,1,2,3,id,NaN":                 "mean latency",
		"31,1,2,3,id,-Inf":                "mean latency",
		"31,1,2,3,\xff,4":                 "UTF-8",

		"31,1,2,3," + strings.Repeat("x", maxSubscriberID+1) + ",4": "at most 512 bytes",
	} {
		if _, err := readKPI(report); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q: got %v, want an error with %q", report, err, cause)
		}
	}
}
