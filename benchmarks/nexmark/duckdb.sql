-- The expected results, for the queries whose text in flink.sql DuckDB cannot run.

-- q5
SELECT date_time // 2000 * 2000 - shift AS window_ms, auction, COUNT(*) AS bid_count
FROM bid, range(0, 10000, 2000) shifts(shift)
GROUP BY window_ms, auction
QUALIFY COUNT(*) = MAX(COUNT(*)) OVER (PARTITION BY window_ms);

-- q7
SELECT auction, bidder, price, date_time, extra, date_time // 10000 * 10000 AS window_ms
FROM bid
QUALIFY ROW_NUMBER() OVER (PARTITION BY window_ms ORDER BY price DESC, date_time) = 1;

-- q8
SELECT DISTINCT p.id, p.name, p.date_time // 10000 * 10000 AS window_ms
FROM person p JOIN auction a ON p.id = a.seller AND p.date_time // 10000 = a.date_time // 10000;

-- q9
SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time AS opened,
  a.expires, a.seller, a.category, a.extra AS auction_extra,
  b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra
FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
QUALIFY ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.record_offset) = 1;

-- q10
SELECT auction, bidder, price, date_time, extra,
  strftime(epoch_ms(date_time), '%Y%m%d') AS dt, strftime(epoch_ms(date_time), '%H%M') AS hm
FROM bid;

-- q11
WITH gaps AS (
  SELECT bidder, date_time,
    date_time - LAG(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS gap
  FROM bid),
sessions AS (
  SELECT *, COUNT(*) FILTER (gap > 10000) OVER (PARTITION BY bidder ORDER BY date_time) AS number
  FROM gaps)
SELECT bidder, COUNT(*) AS bid_count, MIN(date_time) AS first_ms, MAX(date_time) AS last_ms
FROM sessions
GROUP BY bidder, number;

-- q12
SELECT bidder, COUNT(*) AS bid_count FROM bid GROUP BY bidder;

-- q13
SELECT auction, bidder, price, date_time, extra, label
FROM bid JOIN side_input ON auction % 10000 = side_input.id;

-- q14
SELECT auction, bidder, 0.908e0 * price AS price, date_time, extra,
  CASE
    WHEN hour(epoch_ms(date_time)) BETWEEN 8 AND 18 THEN 'day'
    WHEN hour(epoch_ms(date_time)) IN (7, 19) THEN 'other'
    ELSE 'night'
  END AS time_of_day,
  length(extra) - length(replace(extra, 'c', '')) AS c_count
FROM bid
WHERE 0.908e0 * price > 1000000 AND 0.908e0 * price < 50000000;

-- q16
SELECT channel, date_time - MOD(date_time, 86400000) AS day_ms,
  MAX(MOD(date_time // 60000, 1440)) AS last_minute,
  COUNT(*) AS total_bids,
  COUNT(*) FILTER (WHERE price < 10000) AS rank1_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
  COUNT(DISTINCT bidder) AS total_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price < 10000) AS rank1_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS rank3_bidders,
  COUNT(DISTINCT auction) AS total_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price < 10000) AS rank1_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000) AS rank3_auctions
FROM bid
GROUP BY channel, date_time - MOD(date_time, 86400000);

-- q18
SELECT bidder, auction, price, channel, url, date_time, extra
FROM bid
QUALIFY ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY record_offset DESC) = 1;

-- q19
SELECT auction, bidder, price, channel, url, date_time, extra,
  ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, record_offset) AS bid_rank
FROM bid
QUALIFY bid_rank <= 10;

-- q21
SELECT * FROM (
  SELECT auction, bidder, price, channel,
    CASE LOWER(channel)
      WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
      ELSE NULLIF(split_part(url, '&channel_id=', 2), '')
    END AS channel_id
  FROM bid)
WHERE channel_id IS NOT NULL;

-- q22
SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS dir1,
  split_part(url, '/', 5) AS dir2, split_part(url, '/', 6) AS dir3
FROM bid;
