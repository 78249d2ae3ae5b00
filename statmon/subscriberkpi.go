package statmon

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/roq-go/roq/bsonproto"
)

const (
	maxSubscriberID = 512
	maxNumber       = 32
)

// parseSubscriberKPI reads "31,minute,total,received,id,meanLat", in which the ID may hold commas.
func parseSubscriberKPI(frames [][]byte) (bsonproto.SubscriberKPI, error) {
	fields := strings.SplitN(string(frames[0]), ",", 5)
	comma := strings.LastIndexByte(fields[len(fields)-1], ',')
	if len(frames) != 1 || len(fields) < 5 || fields[0] != "31" || comma < 0 {
		return bsonproto.SubscriberKPI{}, errors.New(`want one frame, "31,minute,total,received,id,meanLat"`)
	}
	return bsonproto.SubscriberKPI{
		Minute: fields[1], TotalReceived: fields[2], Received: fields[3],
		Subscriber: fields[4][:comma], MeanLatency: fields[4][comma+1:],
	}, nil
}

// checkSubscriberKPI refuses a report that would make the readers of the broadcast fail.
func checkSubscriberKPI(kpi bsonproto.SubscriberKPI) error {
	for _, count := range []string{kpi.Minute, kpi.TotalReceived, kpi.Received} {
		if _, err := strconv.ParseInt(count, 10, 64); err != nil || len(count) > maxNumber {
			return fmt.Errorf("%.32q is not a whole number", count)
		}
	}
	ms, err := strconv.ParseFloat(kpi.MeanLatency, 64)
	if err != nil || math.IsNaN(ms) || math.IsInf(ms, 0) || len(kpi.MeanLatency) > maxNumber {
		return fmt.Errorf("the mean latency %.32q is not a number", kpi.MeanLatency)
	}
	if len(kpi.Subscriber) > maxSubscriberID || !utf8.ValidString(kpi.Subscriber) {
		return fmt.Errorf("a subscriber's ID is UTF-8 of at most %d bytes", maxSubscriberID)
	}
	return nil
}
