package fair_test

import (
	"slices"
	"testing"

	"github.com/missive/missive/internal/base/fair"
)

func TestEachOwnerLeavesRoomForTheNext(t *testing.T) {
	var s fair.Semaphore
	s.Resize(1024, 16)
	var held []int
	for range 6 {
		owner := new(fair.Share)
		for s.TryTake(owner, 1) {
			continue
		}
		held = append(held, owner.Held())
	}
	if want := []int{1008, 8, 4, 2, 1, 1}; !slices.Equal(held, want) {
		t.Errorf("got %v, want %v", held, want)
	}
}

func TestWhoHoldsLeastGoesFirstAndThenWhoCameFirst(t *testing.T) {
	var s fair.Semaphore
	s.Resize(10, 0)
	var hog, holder, first, second, gone fair.Share
	s.Add(&hog, 9)
	s.Add(&holder, 1)
	var order []string
	claim := func(name string, owner *fair.Share, units int) *fair.Claim {
		c := &fair.Claim{Units: units, Granted: func() { order = append(order, name) }}
		s.Queue(owner, c)
		return c
	}
	claim("holder", &holder, 1)
	withdrawn := claim("gone", &gone, 1)
	claim("first", &first, 3)
	claim("second", &second, 1)
	s.Withdraw(&gone, withdrawn)
	s.Add(&hog, -2)
	if len(order) > 0 || s.TryTake(new(fair.Share), 1) {
		t.Errorf("a small claim passed a large one: %v", order)
	}
	s.Add(&hog, -7)
	if want := []string{"first", "second", "holder"}; !slices.Equal(order, want) || s.Contended() {
		t.Errorf("got %v, want %v", order, want)
	}
}

func TestAClaimForMoreThanThereIsRunsAlone(t *testing.T) {
	var s fair.Semaphore
	s.Resize(10, 0)
	var a, b fair.Share
	if !s.TryTake(&a, 20) || s.TryTake(&b, 1) || !s.Overdrawn(&a) {
		t.Errorf("%d are used", s.Used())
	}
}
