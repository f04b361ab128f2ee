"""Sum overlapping windows at a cost that does not depend on their length.

Windows that have a row in common form a *block*, and that row is their anchor. Each window's sum
is a sum of rows up to the common ones, and a sum of rows after them. Both are shared with its
neighbours, and both hold only rows of the window itself: nothing is ever subtracted.

A block is cut into *teams* of a few consecutive windows, which run side by side. A team starts
from its *base*, the sum of the rows that all of its windows hold.
"""
