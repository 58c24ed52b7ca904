-- Fisher's exact test and its correction, in logarithms: PostgreSQL raises an error where a float would underflow.

-- Stirling's series, whose first omitted term is below 1e-15 from 21 on.
CREATE OR REPLACE FUNCTION darm.log_factorial(n float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN n <= 20
    THEN ln(('[0:20]={1,1,2,6,24,120,720,5040,40320,362880,3628800,39916800,479001600,6227020800,87178291200,
              1307674368000,20922789888000,355687428096000,6402373705728000,121645100408832000,
              2432902008176640000}'::float8[])[n::integer])
    ELSE (n + 0.5) * ln(n) - n + ln(2 * pi()) / 2
         + (1 - (1 - (1 - 0.75 / (n * n)) / (3.5 * n * n)) / (30 * n * n)) / (12 * n) END;

-- How many rules with sides of these sizes `items` items can form, times 2 for each item in the rule: rules
-- of each shape share 1 / 2^size of the error rate, and those shares add up to 1.
CREATE OR REPLACE FUNCTION darm.log_tests(items float8, left_size float8, right_size float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
    RETURN darm.log_factorial(items) - darm.log_factorial(items - left_size - right_size)
           - darm.log_factorial(left_size) - darm.log_factorial(right_size) + (left_size + right_size) * ln(2::float8);
END
$$;

-- The chance that sides with counts x and y meet in z or more of n baskets if they are independent,
-- times exp(log_tests), and at most 1. It has no SET clause, which would double its cost, and needs none:
-- it runs with the caller's rights and reads no table.
CREATE OR REPLACE FUNCTION darm.fisher(n float8, x float8, y float8, z float8, log_tests float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    -- Terms shrink away from the mean, so below it sum the other tail: that of the table with its columns swapped.
    is_below boolean := z * n < x * y;
    term float8 := 1;
    tail float8 := 1;
    log_p float8;
BEGIN
    IF z <= greatest(0, x + y - n) THEN
        RETURN 1;
    ELSIF is_below THEN
        y := n - y;
        z := x - z + 1;
    END IF;
    log_p := darm.log_factorial(x) + darm.log_factorial(n - x) + darm.log_factorial(y) + darm.log_factorial(n - y)
             - darm.log_factorial(n) - darm.log_factorial(z) - darm.log_factorial(x - z) - darm.log_factorial(y - z)
             - darm.log_factorial(n - x - y + z);
    WHILE term > 1e-14 LOOP
        term := term * (x - z) * (y - z) / ((z + 1) * (n - x - y + z + 1));
        tail := tail + term;
        z := z + 1;
    END LOOP;
    log_p := log_p + ln(tail);
    IF is_below THEN
        log_p := ln(1 - exp(greatest(log_p, -700)));
    END IF;
    RETURN CASE WHEN log_p + log_tests > -700 THEN exp(least(log_p + log_tests, 0)) ELSE 0 END;
END
$$;

INSERT INTO darm.privilege
SELECT kind, 'EXECUTE', 'FUNCTION darm.log_factorial, darm.log_tests, darm.fisher'
FROM unnest(ARRAY['worker', 'analyst']) kind;
