package main

import (
	"fmt"
	"math"
	"time"

	"github.com/anishathalye/porcupine"
)

// row is a register, in which 0 stands for no cell, and a counter.
type row struct {
	Value int64
	Count int64
}

// event is one line of a history. Calls that are known to have had no effect are left out.
type event struct {
	Caller int
	Row    string
	// Microseconds since 1970.
	Call, Return int64
	// The caller never learned the outcome, so the operation may take effect at any later time, or never.
	Unknown bool

	Kind string
	// What a read saw. A write or a swap sets Value; an increment returned Count.
	Value, Count int64
	Expected     int64
	Swapped      bool
	Amount       int64
}

func (e event) operation() porcupine.Operation {
	operation := porcupine.Operation{ClientId: e.Caller, Input: e, Call: e.Call, Return: e.Return}
	if e.Unknown {
		operation.Return = math.MaxInt64
	}
	return operation
}

// step tells whether the event can happen to a row, and what the row then holds.
func (e event) step(state row) (bool, row) {
	switch e.Kind {
	case "read":
		return state == row{e.Value, e.Count}, state
	case "write":
		return true, row{e.Value, state.Count}
	case "swap":
		matches := state.Value == e.Expected
		if matches {
			state.Value = e.Value
		}
		return e.Unknown || matches == e.Swapped, state
	case "increment":
		state.Count += e.Amount
		return e.Unknown || state.Count == e.Count, state
	}
	panic("unknown kind of operation: " + e.Kind)
}

func (e event) describe() string {
	text := map[string]string{
		"read":      fmt.Sprintf("read value %d, count %d", e.Value, e.Count),
		"write":     fmt.Sprintf("write %d", e.Value),
		"swap":      fmt.Sprintf("swap %d for %d: %t", e.Expected, e.Value, e.Swapped),
		"increment": fmt.Sprintf("add %d: count %d", e.Amount, e.Count),
	}[e.Kind]
	if e.Unknown {
		text += " (outcome unknown)"
	}
	return text
}

func (e event) String() string {
	clock := func(micros int64) string { return time.UnixMicro(micros).UTC().Format("15:04:05.000000") }
	return fmt.Sprintf("%s to %s, caller %d: %s", clock(e.Call), clock(e.Return), e.Caller, e.describe())
}

var rowModel = porcupine.Model{
	Init:              func() any { return row{} },
	Step:              func(state, input, _ any) (bool, any) { return input.(event).step(state.(row)) },
	DescribeOperation: func(input, _ any) string { return input.(event).describe() },
}
