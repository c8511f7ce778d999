% Spectral clustering of the views' mean neighbour graph, as a program for `dmvc trials`:
%
%     octave --no-gui --quiet spectral.m INPUT OUTPUT
%
% INPUT holds X (a cell per view, here with samples in columns), mask (samples x views, 1 where
% observed), n_clusters, seed, and the sweep's parameter n_neighbors. It needs no Octave package.

paths = argv();
load(paths{1});
rand('state', seed);
n = size(mask, 1);

S = zeros(n);
for v = 1:numel(X)
  seen = find(mask(:, v));
  Z = X{v}(:, seen);
  Z = (Z - mean(Z, 2)) ./ max(std(Z, 0, 2), eps);
  Z = Z ./ max(sqrt(sum(Z .^ 2)), eps);
  [~, nearest] = sort(Z' * Z, 2, 'descend');
  for j = 2:min(n_neighbors + 1, numel(seen))
    links = sub2ind([n n], seen, seen(nearest(:, j)));
    S(links) = S(links) + 1 ./ sum(mask(seen, :), 2);
  end
end
S = (S + S') / 2;
scale = 1 ./ sqrt(max(sum(S, 2), eps));
[F, values] = eig(S .* (scale * scale'), 'vector');
[~, order] = sort(values, 'descend');
F = F(:, order(1:n_clusters));
F = F ./ max(sqrt(sum(F .^ 2, 2)), eps);

% k-means: the best of twenty starts, each with centres drawn in the manner of k-means++.
least = Inf;
for start = 1:20
  centres = F(ceil(n * rand()), :);
  for c = 2:n_clusters
    odds = cumsum(max(2 - 2 * max(F * centres', [], 2), eps));
    centres(c, :) = F(find(odds >= rand() * odds(end), 1), :);
  end
  for step = 1:30
    [distance, found] = min(sum(centres .^ 2, 2)' - 2 * F * centres', [], 2);
    members = double(found == 1:n_clusters);
    centres = (members' * F) ./ max(sum(members)', 1);
  end
  if sum(distance) < least
    least = sum(distance);
    labels = found;
  end
end

file = fopen(paths{2}, 'w');
fprintf(file, '%d\n', labels);
fclose(file);
